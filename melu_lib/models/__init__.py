"""Final models: fitted on all the images, stored in a folder, and used on new ones."""
