"""Signal processing: resampling, framing, spectra and pitch."""
