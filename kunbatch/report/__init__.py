"""`kunbatch report`: how well each written factor foretells each label."""
