#include "base/units.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <strings.h>
#include <time.h>

#include "base/text.h"

#define MILLION 1000000ULL
#define LARGEST_COUNT 1000000000000ULL
#define LARGEST_SIZE (1ULL << 50)
#define DAY_MS 86400000ULL
#define LONGEST_DURATION 315360000000ULL /* 3650 days */
#define LAST_SECOND 253402300799LL       /* of the year 9999 */

typedef unsigned __int128 wide;

/* Digits with an optional fraction, as millionths. Huge numbers saturate. */
static bool take_number(const char **text, wide *millionths)
{
	const char *at = *text;
	wide value = 0;
	if (!isdigit((uint8_t)at[at[0] == '.']))
		return false;
	for (; isdigit((uint8_t)*at); at++)
		value = value > UINT64_MAX / 10 ? UINT64_MAX : value * 10 + (uint8_t)(*at - '0');
	value *= MILLION;
	if (*at == '.') {
		uint64_t weight = MILLION / 10;
		for (at++; isdigit((uint8_t)*at); at++, weight /= 10)
			value += (wide)(weight * (uint8_t)(*at - '0'));
	}
	*text = at + strspn(at, " ");
	*millionths = value;
	return true;
}

static int refuse_unbounded(const char *text, struct error *err)
{
	static const char *const words[] = {
		"unlimited", "none", "inf", ".inf", "infinity", "max"
	};
	array_each(word, words)
		if (strcasecmp(text, *word) == 0)
			return fail(err, "there is no '%s'; state a bound", text);
	return text[0] == '-' ? fail(err, "'%s' is negative; it must be more than zero", text) : 0;
}

static int store_bounded(wide value, uint64_t largest, const char *largest_text, const char *text,
			 uint64_t *out, struct error *err)
{
	if (value == 0)
		return fail(err, "'%s' is zero; it must be more than zero", text);
	if (value > largest)
		return fail(err, "'%s' is more than the largest allowed, %s", text, largest_text);
	*out = (uint64_t)value;
	return 0;
}

int parse_size(const char *text, uint64_t *bytes, struct error *err)
{
	static const char prefixes[] = "bkmgt";
	const char *unit = text;
	wide number;
	if (refuse_unbounded(text, err) < 0)
		return -1;
	if (!take_number(&unit, &number))
		return fail(err, "'%s' is not a size; write one like 512MiB or 4G", text);
	if (!*unit && number)
		return fail(err, "'%s' has no unit; write a size like %s%s", text, text,
			    strlen(text) > 5 ? "B" : "MiB");
	const char *prefix = strchr(prefixes, *unit ? tolower((uint8_t)*unit) : 'b');
	const char *rest = *unit ? unit + 1 : unit;
	if (!prefix || (*rest && (prefix == prefixes ||
				  (strcasecmp(rest, "b") != 0 && strcasecmp(rest, "i") != 0 &&
				   strcasecmp(rest, "ib") != 0))))
		return fail(err, "'%s' has an unknown unit; use B, KiB, MiB, GiB or TiB", text);
	wide value = (number << (10 * (prefix - prefixes))) / MILLION;
	return store_bounded(value, LARGEST_SIZE, "1024TiB", text, bytes, err);
}

static const struct time_unit {
	const char *name;
	uint64_t ms;
} time_units[] = { { "d", DAY_MS }, { "h", 3600000 }, { "m", 60000 }, { "s", 1000 }, { "ms", 1 } };

static uint64_t take_time_unit(const char **text)
{
	size_t len = strspn(*text, LOWER_CASE UPPER_CASE);
	array_each(unit, time_units) {
		if (strlen(unit->name) == len && strncasecmp(*text, unit->name, len) == 0) {
			*text += len + strspn(*text + len, " ");
			return unit->ms;
		}
	}
	return 0;
}

int parse_duration(const char *text, uint64_t *ms, struct error *err)
{
	if (refuse_unbounded(text, err) < 0)
		return -1;
	wide total = 0, number = 0;
	const char *at = text;
	do {
		bool first = at == text;
		uint64_t unit = 0;
		if (take_number(&at, &number))
			unit = first && !*at ? 1000 : take_time_unit(&at);
		if (!unit)
			return fail(err, "'%s' is not a time; write one like 90s, 10m, 1h30m or 7d",
				    text);
		total += number * unit / MILLION;
	} while (*at && total <= LONGEST_DURATION);
	return store_bounded(total, LONGEST_DURATION, "3650d", text, ms, err);
}

int parse_count(const char *text, uint64_t *count, struct error *err)
{
	const char *at = text;
	wide number;
	if (refuse_unbounded(text, err) < 0)
		return -1;
	if (!text_only(text, DIGITS) || !take_number(&at, &number))
		return fail(err, "'%s' is not a whole number", text);
	return store_bounded(number / MILLION, LARGEST_COUNT, "10^12", text, count, err);
}

int parse_thousandths(const char *text, uint64_t *thousandths, struct error *err)
{
	const char *at = text;
	wide number;
	if (refuse_unbounded(text, err) < 0)
		return -1;
	if (!take_number(&at, &number) || *at)
		return fail(err, "'%s' is not a number; write one like 2 or 0.5", text);
	return store_bounded((number + 999) / 1000, 1000 * MILLION, "10^6", text, thousandths, err);
}

/* The milliseconds that follow "YYYY-MM-DD", counted from that day's start in UTC. */
static bool take_time_of_day(const char *at, int64_t *ms)
{
	int fraction = 0;
	struct tm clock = { 0 }, zone = { 0 };
	if (!strchr("Tt ", *at) || !(at = strptime(at + 1, "%H:%M", &clock)))
		return false;
	if (*at == ':' && !(at = strptime(at, ":%S", &clock)))
		return false;
	if (*at == '.')
		for (int unit = 100; *++at && strchr(DIGITS, *at); unit /= 10)
			fraction += (*at - '0') * unit;
	if (*at && !(at = strptime(at, "%z", &zone)))
		return false;
	*ms = (clock.tm_hour * 3600L + clock.tm_min * 60L + clock.tm_sec - zone.tm_gmtoff) * 1000 +
	      fraction;
	return !*at;
}

int parse_moment(const char *text, int64_t *epoch_ms, struct error *err)
{
	struct tm date = { 0 };
	int64_t ms = DAY_MS;
	const char *rest = strptime(text, "%Y-%m-%d", &date);
	int day = date.tm_mday;
	time_t midnight = timegm(&date);
	if (!rest || date.tm_mday != day || date.tm_year < 71 ||
	    (*rest && !take_time_of_day(rest, &ms)))
		return fail(err,
			    "'%s' is not a date like 2027-03-01 or a time like 2027-03-01T18:00Z",
			    text);
	/* 9999-12-31 ends in a year that could not be read back. */
	*epoch_ms = MIN(midnight * 1000 + ms, LAST_SECOND * 1000);
	return 0;
}

struct short_text format_size(uint64_t bytes)
{
	static const char *const names[] = { "B", "KiB", "MiB", "GiB", "TiB" };
	size_t unit = 0;
	for (; bytes && bytes % 1024 == 0 && unit + 1 < ARRAY_LEN(names); unit++)
		bytes /= 1024;
	struct short_text out;
	snprintf(out.text, sizeof out.text, "%" PRIu64 "%s", bytes, names[unit]);
	return out;
}

struct short_text format_duration(uint64_t ms)
{
	struct short_text out = { "0s" };
	size_t len = 0;
	array_each(unit, time_units) {
		if (ms >= unit->ms)
			len += (size_t)snprintf(out.text + len, sizeof out.text - len,
						"%" PRIu64 "%s", ms / unit->ms, unit->name);
		ms %= unit->ms;
	}
	return out;
}

struct short_text format_elapsed(int64_t ms)
{
	struct short_text out;
	long long seconds = MAX(ms, 0) / 1000;
	if (ms < 1000)
		snprintf(out.text, sizeof out.text, "%dms", (int)MAX(ms, 0));
	else if (seconds < 60)
		snprintf(out.text, sizeof out.text, "%lld.%ds", seconds, (int)(ms % 1000 / 100));
	else if (seconds < 3600)
		snprintf(out.text, sizeof out.text, "%lldm%02llds", seconds / 60, seconds % 60);
	else
		snprintf(out.text, sizeof out.text, "%lldh%02lldm", seconds / 3600,
			 seconds / 60 % 60);
	return out;
}

struct short_text format_moment(int64_t epoch_ms)
{
	struct short_text out = { "" };
	time_t seconds = epoch_ms / 1000;
	struct tm utc;
	if (gmtime_r(&seconds, &utc)) {
		size_t len = strftime(out.text, sizeof out.text, "%Y-%m-%dT%H:%M:%S", &utc);
		snprintf(out.text + len, sizeof out.text - len, ".%03dZ", (int)(epoch_ms % 1000));
	}
	return out;
}

static int64_t read_clock(clockid_t clock)
{
	struct timespec now;
	clock_gettime(clock, &now);
	return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

int64_t wall_clock_ms(void)
{
	return read_clock(CLOCK_REALTIME);
}

int64_t steady_clock_ms(void)
{
	return read_clock(CLOCK_BOOTTIME);
}

struct timespec timespec_of(int64_t ms)
{
	return (struct timespec){ ms / 1000, ms % 1000 * 1000000 };
}
