"""`kunbatch report`: scores how well each written factor predicts each label. Start reading at build.py."""
