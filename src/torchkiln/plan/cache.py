"""The variables that put every compiler behind ccache."""

from torchkiln.model.config import Config
from torchkiln.model.workspace import Places


def variables(config: Config, seen: Places) -> dict[str, str]:
    ccache = str(seen.tools / "ccache" / "bin" / "ccache")
    return {
        **{f"CMAKE_{language}_COMPILER_LAUNCHER": ccache for language in ("C", "CXX", "CUDA")},
        "CCACHE_DIR": str(seen.compiler_cache),
        # Relative paths give hits in other workspaces, and keep this one's path out of binaries.
        "CCACHE_BASEDIR": str(seen.workspace),
        "CCACHE_COMPILERCHECK": "content",
        "CCACHE_MAXSIZE": "25G",
        **({"CCACHE_REMOTE_STORAGE": config.cache.remote} if config.cache.remote else {}),
    }
