"""The training loop and its components: batches, criterion, distillation, optimizers and schedules."""
