"""Work that finishes by itself: jobs, the passes that resume them, batches and alerts."""
