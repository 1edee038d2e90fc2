"""Write a CSV row for each recording in a directory.

python examples/folder_to_table.py DIRECTORY > table.csv
"""

import sys
from pathlib import Path

from edge_ser import Recognizer, SerError
from edge_ser.audio import find_audio
from edge_ser.tables import write_rows

recognizer = Recognizer()
write_rows(sys.stdout, [["file", "label", "confidence", "arousal", "valence"]])
for path in find_audio(Path(sys.argv[1])):
    try:
        prediction = recognizer.predict_file(path)
    except SerError as error:
        print(error, file=sys.stderr)
        continue
    if prediction is None:
        cells = ["no speech"]
    else:
        cells = [prediction.label, prediction.confidence, prediction.arousal, prediction.valence]
    write_rows(sys.stdout, [[str(path), *cells]])
