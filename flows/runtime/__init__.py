"""What flows run on: steps, the Prefect connection and servers, and Dask."""
