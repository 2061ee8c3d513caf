"""The built-in image networks: choosing one, and training it."""

from netsharp.training.recipes.photos.designer import NAMES, PhotoChoice, choose_for_photos, design_for_photos
from netsharp.training.recipes.photos.pretrained import imagenet_model

__all__ = ["NAMES", "PhotoChoice", "choose_for_photos", "design_for_photos", "imagenet_model"]
