"""What all language models share: the interface, the key-value cache and the config reader."""
