"""Private: loading and running bundles. Never imports TVM."""
