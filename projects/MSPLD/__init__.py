"""Installed as ``mspld_d2.project``, so that the package carries these configs."""
