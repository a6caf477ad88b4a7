"""The work behind the cells of each stage notebook. The order of stages lives in the notebooks."""
