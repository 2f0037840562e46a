"""The worker side of ingest: from splits to an XGBoost matrix in bounded memory."""
