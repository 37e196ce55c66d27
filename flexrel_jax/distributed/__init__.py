"""The devices and processes that a job runs on."""
