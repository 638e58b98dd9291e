"""The formats in which an OpenStack cloud describes its devices. Nothing here has an effect."""
