"""The families other than the attention nets: ResNet, ConvNeXt, MobileNetV3, EfficientNet, ViT and GluonCV's zoo.

Imports the shared layers and `graph`, and never the registry.
"""
