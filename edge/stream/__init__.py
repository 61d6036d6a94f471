"""Running a bundle over files, videos and cameras."""
