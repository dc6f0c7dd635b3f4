# Sequences that show the same scene, and so are left out of training together.
tum: ["tum_*"]
euroc: ["*euroc*"]
kitti: ["*kitti*"]
npu: ["npu_*"]
caliterra: ["*caliterra"]
parrington: ["*parrington"]
castle: ["strecha_entry_*", "strecha_castle_*"]
