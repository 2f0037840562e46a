"""The hand-written external-memory loop of XGBoost's tutorial, with one process and one file for each batch."""

import tempfile
from collections.abc import Callable

import common
import xgboost


class FileIterator(xgboost.DataIter):
    """Gives XGBoost one Parquet file at a time."""

    def __init__(self, cache: str) -> None:
        super().__init__(cache_prefix=cache, on_host=options.device == "cuda")
        self._dtypes = common.read_category_dtypes(options.data)
        self.reset()

    def reset(self) -> None:
        self._files = iter(common.list_files(options.data))

    def next(self, input_data: Callable[..., None]) -> bool:
        if (path := next(self._files, None)) is None:
            return False
        frame = common.read_file(path, self._dtypes)
        label = frame.pop("label")
        if options.device == "cpu":
            input_data(data=frame, label=label)
            return True
        import cupy

        codes = frame.assign(**{name: frame[name].cat.codes for name in self._dtypes})
        types = ["c" if name in self._dtypes else "q" for name in frame]
        input_data(data=cupy.asarray(codes.to_numpy("float32")), label=label, feature_types=types)
        return True


if __name__ == "__main__":
    options = common.parse_arguments()
    with (
        tempfile.TemporaryDirectory(dir=options.model.parent) as cache,
        xgboost.config_context(use_cuda_async_pool=options.device == "cuda"),
    ):
        iterator = FileIterator(f"{cache}/cache")
        matrix = xgboost.ExtMemQuantileDMatrix(iterator, enable_categorical=True, cache_host_ratio=options.host_share)
        xgboost.train(common.build_xgboost_params(options), matrix, options.rounds).save_model(options.model)
        del matrix  # XGBoost removes its cache files, which must happen before their folder goes.
