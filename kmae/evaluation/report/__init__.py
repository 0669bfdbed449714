"""The HTML reports. Importing this package's modules imports matplotlib."""
