"""Worker processes that run code which may crash: here, or on boards behind TVM's RPC server and tracker."""
