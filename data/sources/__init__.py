"""Where images come from: CIFAR, the digits, class folders and lists."""
