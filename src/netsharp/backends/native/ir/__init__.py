"""The intermediate representations: index expressions, loop nests, buffer layouts and scheduled stages."""
