"""What StyleTTS2's trainer accepts (`meldataset.py` in github.com/yl4579/StyleTTS2, 5cedc71)."""

import string

# The trainer's default for `data_params.min_length`.
MIN_LENGTH = 50
# PL-BERT has 512 positions, and the trainer pads both ends of a line.
MAX_LENGTH = 510
# In the first field of the first line, this makes the trainer read the second field of every line.
PATH_MARK = ".wav"

PAD = "$"
PUNCTUATION = ';:,.!?¡¿—…"«»“”'
IPA = (
    "ɑɐɒæɓʙβɔɕçɗɖðʤəɘɚɛɜɝɞɟʄɡɠɢʛɦɧħɥʜɨɪʝɭɬɫɮʟɱɯɰŋɳɲɴøɵɸθœɶʘɹɺɾɻʀʁɽʂʃʈʧʉʊʋⱱʌɣɤʍχʎʏʑʐʒʔʡʕʢ"
    "ǀǁǂǃˈˌːˑʼʴʰʱʲʷˠˤ˞↓↑→↗↘\u0329ᵻ"
)
SYMBOLS = frozenset(PAD + PUNCTUATION + " '" + string.ascii_letters + IPA)
