"""Large matrix products in passes that fit the caches, plainly or by one level of Strassen."""
