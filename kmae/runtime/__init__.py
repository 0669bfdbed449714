"""What the code runs on: start-up, hardware, devices, files, and the private parts of Keras."""
