"""One reader for each label format. `edge.data.label_files` decides which file labels which frame."""
