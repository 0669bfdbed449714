"""Losses, written once in `keras.ops` and always computed in float32."""

from kmae.losses.addons import addons_triplet_loss
from kmae.losses.cross_entropy import CrossEntropy, MaskedBinaryCrossEntropy
from kmae.losses.info_nce import InfoNCE
from kmae.losses.triplet import TripletSemiHardLoss
