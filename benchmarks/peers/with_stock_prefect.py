from prefect import flow


@flow
def empty() -> None:
    pass


empty()
