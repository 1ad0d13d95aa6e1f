"""What each task does: joins the stages and hands them their folders."""
