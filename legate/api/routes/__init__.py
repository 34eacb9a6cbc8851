"""One router a subject. Routes that read the store are not async, so they run on a thread."""
