"""Networks: residual attention nets, GluonCV's zoo and pretrained weights."""
