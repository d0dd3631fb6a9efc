"""What DLWL and MSPLD both stand on: data, models, training, evaluation and the command line.

Nothing is imported here, so that ``lowshot --help`` does not wait for torch.
"""
