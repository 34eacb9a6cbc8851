/* Preloaded, it hands every sync of a process, SQLite's included, to `on_sync` in its place. */

int (*on_sync)(int descriptor);

int fsync(int descriptor) { return on_sync ? on_sync(descriptor) : 0; }

int fdatasync(int descriptor) { return fsync(descriptor); }
