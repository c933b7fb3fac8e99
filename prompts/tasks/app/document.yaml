description: Write one planning document
content: |
  {{ brief | trim }}

  Your final reply is saved as `{{ file }}`, exactly as you write it, so give the document alone, with no remarks before or
  after it. If a document that you need is missing or unusable, do not invent it: reply with only
  {"outcome": "fail", "notes": "<why>"}.
