"""`rssr-finetune`: adapt a bundle to the user's own rasters. See docs/own-data.md."""
