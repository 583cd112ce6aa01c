"""An S3-compatible bucket that holds a store. Files have the same names in it as in its local mirror."""

import base64
import errno
import hashlib
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from backslide.atomic import replacing
from backslide.errors import InputError

_AT_ONCE = 16
_SILENCE_S = 5.0  # After a request gets no answer, those of the clean-up that follows fail at once.
_MOST_KEYS = 1000  # in one DeleteObjects request
_WRONG_ACCESS = {"NoSuchBucket", "AccessDenied", "InvalidAccessKeyId", "SignatureDoesNotMatch", "403"}
_SETTINGS = "AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL, or your AWS profile"


class Bucket:
    """Wrong settings raise InputError, an outage OSError, and a missing file FileNotFoundError."""

    def __init__(self, address: str, mirror: Path) -> None:
        try:
            import boto3
            from botocore.config import Config
        except ImportError:
            raise InputError(f"A store at {address} needs Backslide's `s3` extra. Install it.") from None
        self.address, self._mirror = address, mirror
        self._silent_until = 0.0
        self._name, _, self._prefix = f"{address.removeprefix('s3://')}/".partition("/")
        config = Config(
            connect_timeout=10,
            read_timeout=20,
            max_pool_connections=_AT_ONCE,
            retries={"mode": "standard"},
            # Not every compatible server knows the newer checksums.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        with self._plain_errors():
            self._client = boto3.Session().client("s3", config=config)
        self._client.meta.events.register("before-call.s3.DeleteObjects", _add_content_md5)

    def files(self, start: str) -> dict[Path, float]:
        """The files whose names start so, each with the time when it was written."""
        found = {}
        with self._plain_errors():
            for page in self._pages(start):
                for item in page.get("Contents", ()):
                    name = item["Key"].removeprefix(self._prefix)
                    if not {"", ".", ".."} & set(name.split("/")):
                        found[self._mirror / name] = item["LastModified"].timestamp()
        return found

    def folders(self, parent: str) -> list[str]:
        with self._plain_errors():
            pages = self._pages(f"{parent}/", Delimiter="/")
            return [
                item["Prefix"].split("/")[-2] for page in pages for item in page.get("CommonPrefixes", ())
            ]

    def upload(self, source: Path, path: Path) -> None:
        with self._plain_errors(), source.open("rb") as file:
            self._client.put_object(Bucket=self._name, Key=self._key(path), Body=file)

    def download(self, paths: Iterable[Path]) -> None:
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            list(pool.map(self._download, paths))

    def delete(self, paths: Sequence[Path]) -> None:
        for start in range(0, len(paths), _MOST_KEYS):
            keys = [{"Key": self._key(path)} for path in paths[start : start + _MOST_KEYS]]
            with self._plain_errors():
                reply = self._client.delete_objects(Bucket=self._name, Delete={"Objects": keys})
            for failure in reply.get("Errors", ()):
                raise OSError(f"{self.address} would not delete {failure['Key']} ({failure['Code']})")

    def _download(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with self._plain_errors(), replacing(path) as draft, draft.open("wb") as file:
            body = self._client.get_object(Bucket=self._name, Key=self._key(path))["Body"]
            file.writelines(body.iter_chunks(1 << 20))

    def _pages(self, start: str, **more: str) -> Iterable[dict]:
        pages = self._client.get_paginator("list_objects_v2")
        return pages.paginate(Bucket=self._name, Prefix=self._prefix + start, **more)

    def _key(self, path: Path) -> str:
        return self._prefix + path.relative_to(self._mirror).as_posix()

    @contextmanager
    def _plain_errors(self) -> Iterator[None]:
        """Only an error's kind is shown, as its text may quote the endpoint or a key."""
        from botocore import exceptions

        if time.monotonic() < self._silent_until:
            raise OSError(f"The store at {self.address} is not answering")
        try:
            yield
        except KeyboardInterrupt:
            self._silent_until = time.monotonic() + _SILENCE_S
            raise
        except exceptions.ClientError as error:
            code = error.response.get("Error", {}).get("Code")
            if code == "NoSuchKey":
                raise FileNotFoundError(errno.ENOENT, "A file has left the store", self.address) from None
            if code in _WRONG_ACCESS:
                raise self._unusable(code) from None
            raise OSError(f"The store at {self.address} failed ({code})") from None
        except (
            exceptions.ConnectionError,
            exceptions.HTTPClientError,
            exceptions.IncompleteReadError,
        ) as error:
            self._silent_until = time.monotonic() + _SILENCE_S
            raise OSError(f"The store at {self.address} is not answering ({type(error).__name__})") from None
        except (exceptions.BotoCoreError, ValueError) as error:
            raise self._unusable(type(error).__name__) from None

    def _unusable(self, cause: str) -> InputError:
        return InputError(
            f"The store at {self.address} cannot be used ({cause}). Check that the bucket exists, and {_SETTINGS}."
        )


def _add_content_md5(params: dict[str, Any], **_: Any) -> None:
    """Some compatible servers refuse a batch of deletes without the header that boto3 used to send."""
    digest = hashlib.md5(params["body"], usedforsecurity=False).digest()
    params["headers"]["Content-MD5"] = base64.b64encode(digest).decode()
