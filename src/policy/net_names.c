/* International names and public suffixes. Loading these libraries takes a sixth of a start. */
#include <idn2.h>
#include <libpsl.h>

#include "base/library.h"
#include "policy/network.h"

int name_to_ascii(struct arena *arena, const char *name, const char **ascii, struct error *err)
{
	void *library = dlopen("libidn2.so.0", RTLD_NOW);
	if (!library)
		return fail(
			err,
			"'%s' is an international name, which needs libidn2; install it, or write "
			"the name's xn-- form",
			name);
	auto_free char *converted = NULL;
	int status = LOOK_UP(library, idn2_to_ascii_8z)(name, &converted,
							IDN2_NFC_INPUT | IDN2_NONTRANSITIONAL);
	if (status != IDN2_OK)
		return fail(err, "'%s' is not a valid international name: %s", name,
			    LOOK_UP(library, idn2_strerror)(status));
	*ascii = arena_strdup(arena, converted);
	return 0;
}

int is_public_suffix(const char *name, struct error *err)
{
	static const psl_ctx_t *list;
	void *library = dlopen("libpsl.so.5", RTLD_NOW);
	if (library && !list)
		list = LOOK_UP(library, psl_latest)(NULL);
	if (!list)
		return fail(err, "a wildcard is checked against the public suffix list, which "
				 "needs libpsl; install it");
	return LOOK_UP(library, psl_is_public_suffix)(list, name) != 0;
}
