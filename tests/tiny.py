"""Settings small enough for tests."""

TINY = {
    "generated_shapes": 6,
    "steps": 6,
    "editor_steps": 4,
    "mirror": "",
    "recipe": "given",
    "pairs": 2,
    "target_points": 32,
    "log_every": 2,
    "checkpoint_every": 3,
    "model.points": 32,
    "model.encoder_widths": (8, 16),
    "model.content": 8,
    "model.style": 4,
    "model.discriminator_widths": (8,),
    "model.patches": 2,
    "model.patch_widths": (8,),
    "model.spgan_width": 8,
    "classifier.steps": 2,
    "classifier.points": 32,
    "classifier.widths": (8, 8),
}

LEARNER = {
    "steps": 600,
    "editor_steps": 300,
    "recipe": "given",
    "checkpoint_every": 300,
    "target_points": 256,
    "mirror": "x",
    "model.generator": "atlasnet",
    "model.points": 256,
    "model.encoder_widths": (16, 32, 64),
    "model.content": 32,
    "model.style": 16,
    "model.patches": 8,
    "model.patch_widths": (32,),
    "classifier.steps": 300,
    "classifier.points": 256,
    "classifier.widths": (16, 32, 64),
}


def format_flags(settings):
    return [f"--config.{name}={value}" for name, value in settings.items()]
