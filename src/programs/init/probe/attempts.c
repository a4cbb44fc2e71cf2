/* What attempts of every kind share. */
#include "programs/init/probe/attempts.h"

#include "base/text.h"

int errno_unless(bool worked)
{
	return worked ? 0 : errno ? errno : EIO;
}

bool holds_backwards(const char *bytes, size_t len, const char *backwards)
{
	size_t size = strlen(backwards);
	auto_free char *sought = must_have(malloc(size + 1));
	for (size_t i = 0; i < size; i++)
		sought[i] = backwards[size - 1 - i];
	return len && size && memmem(bytes, len, sought, size);
}
