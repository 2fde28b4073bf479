"""The `lo-track` application: its command line, its frame loop, and the browser and MAVLink controllers."""
