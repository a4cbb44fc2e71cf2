#include "base/decimal.h"

#include "base/text.h"

int decimal_parse(const char *text, struct decimal *out, struct error *err)
{
	size_t digits = strspn(text, DIGITS);
	const char *fraction = text + digits + (text[digits] == '.');
	size_t places = strspn(fraction, DIGITS);
	if (text[0] == '-')
		return fail(err, "'%.64s' is not an amount, which cannot be negative", text);
	if (!digits || fraction[places] || (text[digits] == '.' && !places))
		return fail(err, "'%.64s' is not an amount like 20 or 19.99", text);
	if (digits > 1 && text[0] == '0')
		return fail(err, "'%.64s' starts with a zero, so it could be read as octal", text);
	if (digits > DECIMAL_MAX_DIGITS || places > DECIMAL_MAX_PLACES)
		return fail(err,
			    "an amount may have at most %d digits before the point and %d after",
			    DECIMAL_MAX_DIGITS, DECIMAL_MAX_PLACES);
	out->billionths = 0;
	for (size_t i = 0; i < digits; i++)
		out->billionths = out->billionths * 10 + (unsigned)(text[i] - '0');
	for (size_t i = 0; i < DECIMAL_MAX_PLACES; i++)
		out->billionths =
			out->billionths * 10 + (i < places ? (unsigned)(fraction[i] - '0') : 0);
	return 0;
}

struct short_text decimal_format(struct decimal value)
{
	struct short_text out = { 0 };
	char reversed[sizeof out.text];
	size_t count = 0, len = 0;
	for (; value.billionths || count <= DECIMAL_MAX_PLACES; value.billionths /= 10)
		reversed[count++] = DIGITS[value.billionths % 10];
	size_t zeros = 0;
	while (zeros < DECIMAL_MAX_PLACES && reversed[zeros] == '0')
		zeros++;
	while (count > zeros) {
		if (count == DECIMAL_MAX_PLACES)
			out.text[len++] = '.';
		out.text[len++] = reversed[--count];
	}
	return out;
}

int decimal_compare(struct decimal left, struct decimal right)
{
	return (left.billionths > right.billionths) - (left.billionths < right.billionths);
}

struct decimal decimal_add(struct decimal left, struct decimal right)
{
	unsigned __int128 sum = left.billionths + right.billionths;
	return (struct decimal){ sum < left.billionths ? ~(unsigned __int128)0 : sum };
}

struct decimal decimal_subtract(struct decimal left, struct decimal right)
{
	return (struct decimal){ left.billionths > right.billionths
					 ? left.billionths - right.billionths
					 : 0 };
}
