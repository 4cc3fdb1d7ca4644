"""Texts in many scripts, and of many lengths."""

SCRIPTS = [
    "The quick brown fox doesn't jump over 3.14 lazy dogs, e.g. at 5:30pm!",
    "Où est passée l'œuvre de Noël ? Ça coûte 12 €.",
    "Größere Straßen führen nach Köln. GROẞ!",
    "İstanbul'da ılık bir ŞUBAT günü",
    "Tiếng Việt có rất nhiều dấu thanh.",
    "ΟΔΥΣΣΕΥΣ και η Πηνελόπη ζουν στην Ιθάκη.",
    "Ёжик идёт домой через тёмный лес.",
    "Բարև, աշխարհ։ გამარჯობა მსოფლიო",
    "שָׁלוֹם עוֹלָם, מה שלומך?",
    "مَرْحَبًا بالعالم، كيف حالك؟ می\u200cخواهم",
    "नमस्ते दुनिया। क़िला और क्षेत्र",
    "আমি বাংলায় কথা বলি। வணக்கம் உலகம் తెలుగు ಕನ್ನಡ മലയാളം",
    "สวัสดีครับ วันนี้อากาศดี ສະບາຍດີ ជំរាបសួរ မင်္ဂလာပါ",
    "今天天气很好，我们去公园散步吧。𠀀豈",
    "東京でガラスのコップを買いました。ｶﾞﾗｽ",
    "오늘은 날씨가 정말 좋네요.",
    "ሰላም ልዑል ᏣᎳᎩ བཀྲ་ཤིས།",
    "👩\u200d👩\u200d👧 🇯🇵 ❤\ufe0f 𝐛𝐨𝐥𝐝 ﬁne ½ x² Ǆ",
    "tab\there\r\nzero\u200bwidth soft\u00adhyphen no\u00a0break\x00\x1b[0m\ufffd",
    "[CLS] a [MASK] b[SEP]c [mask] [UNK][PAD] ##ing [unused1]",
    "https://example.com/a_b?c=d&e=%20 $5^2|`~",
    "pneumonoultramicroscopicsilicovolcanoconiosis " + "x" * 100 + " " + "x" * 101,
    "",
    "   ",
]

_STORY = "A small boat left the harbour at dawn, and the gulls followed it out to sea. "

# The last is past the limit of MiniLM, and of BERT.
SENTENCES = SCRIPTS + [_STORY * repeats for repeats in (1, 3, 6, 10, 35)]
