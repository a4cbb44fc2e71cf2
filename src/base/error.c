#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* A long path must not push the cause off the end, so the middle goes instead. */
static void store(struct error *err, const char *first, const char *glue, const char *second)
{
	auto_free char *whole = NULL;
	int len = asprintf(&whole, "%s%s%s", first, glue, second);
	int half = (int)sizeof err->text / 2 - 4;
	if (len < 0) {
		whole = NULL;
		snprintf(err->text, sizeof err->text, "out of memory");
	} else if ((size_t)len < sizeof err->text) {
		memcpy(err->text, whole, (size_t)len + 1);
	} else {
		snprintf(err->text, sizeof err->text, "%.*s...%.*s", half, whole, half,
			 whole + len - half);
	}
}

PRINTF_LIKE(1, 0) static char *render(const char *format, va_list args)
{
	char *text;
	return vasprintf(&text, format, args) < 0 ? NULL : text;
}

void error_format(struct error *err, int code, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	auto_free char *text = render(format, args);
	va_end(args);
	err->code = code;
	store(err, text ? text : format, code ? ": " : "", code ? strerror(code) : "");
}

void error_prefix(struct error *err, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	auto_free char *text = render(format, args);
	va_end(args);
	store(err, text ? text : format, ": ", err->text);
}

void error_append(struct error *err, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	auto_free char *text = render(format, args);
	va_end(args);
	store(err, err->text, "; ", text ? text : format);
}
