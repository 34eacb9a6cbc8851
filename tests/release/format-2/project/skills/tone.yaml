name: tone
description: How to write.
instructions: Be brief.
