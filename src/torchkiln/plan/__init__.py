"""Decisions about a build, as a pure function of the config and the facts."""
