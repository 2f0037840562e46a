"""XGBoost's external memory by hand, as its tutorial has it: one process, and a file for each batch."""

import tempfile
from collections.abc import Callable

import common
import xgboost


class Files(xgboost.DataIter):
    def __init__(self, cache: str) -> None:
        super().__init__(cache_prefix=cache, on_host=options.device == "cuda")
        self._dtypes = common.categories(options.data)
        self.reset()

    def reset(self) -> None:
        self._files = iter(common.files(options.data))

    def next(self, input_data: Callable[..., None]) -> bool:
        if (path := next(self._files, None)) is None:
            return False
        frame = common.read(path, self._dtypes)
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
    options = common.arguments()
    with (
        tempfile.TemporaryDirectory(dir=options.model.parent) as cache,
        xgboost.config_context(use_cuda_async_pool=options.device == "cuda"),
    ):
        files = Files(f"{cache}/cache")
        matrix = xgboost.ExtMemQuantileDMatrix(files, enable_categorical=True, cache_host_ratio=options.host_share)
        xgboost.train(common.xgboost_params(options), matrix, options.rounds).save_model(options.model)
        del matrix
