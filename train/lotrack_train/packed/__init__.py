"""The packed corpus, and the parts that the trainers which hold it in device memory share."""
