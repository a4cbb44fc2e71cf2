/* The policies in examples/, which the build compiles in. */
#pragma once

struct template
{
	const char *name, *text;
};

extern const struct template templates[]; /* ends in a NULL name */
