"""`rssr-evaluate`: score bicubic upsampling and any models through the public API. See docs/evaluation.md."""
