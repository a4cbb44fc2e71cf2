#include "credentials/placeholders.h"

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "policy/decide.h"
#include "providers/provider.h"

#define AUTHORITY CORDON_FOLDER "/ca.pem"
#define BUNDLE CORDON_FOLDER "/ca-bundle.pem"
#define WGET_SETTINGS CORDON_FOLDER "/wgetrc"

static void add_all(struct arena *arena, string_list *env, const char *names, const char *value)
{
	for (char *rest = arena_strdup(arena, names); rest;)
		list_printf(arena, env, "%s=%s", strsep(&rest, " "), value);
}

string_list broker_variables(struct arena *arena, const struct policy *policy,
			     const credential_list *credentials)
{
	string_list env = { 0 };
	bool has_tls = false;
	/* Where two models have a variable in common, the first sets it last. */
	for (size_t index = model_count(policy); index-- > 0;) {
		const struct provider *provider = providers[model_at(policy, index)->provider];
		const struct credential_description *about =
			&credentials->at[route_of_model(policy, index)];
		for (const struct placeholder *each = provider->variables; each->name; each++)
			add_all(arena, &env, each->name,
				provider_expand_for(arena, each->value, about, index));
	}
	vec_each(service, &policy->services) {
		has_tls |= service->url.is_tls;
		if (service->env)
			add_all(arena, &env, service->env, PLACEHOLDER);
	}
	if (has_tls) {
		add_all(arena, &env,
			"SSL_CERT_FILE CURL_CA_BUNDLE GIT_SSL_CAINFO REQUESTS_CA_BUNDLE "
			"AWS_CA_BUNDLE CARGO_HTTP_CAINFO",
			BUNDLE);
		add_all(arena, &env, "SYSTEM_WGETRC", WGET_SETTINGS);
		add_all(arena, &env, "NODE_EXTRA_CA_CERTS", AUTHORITY);
	}
	return env;
}

/* The image's own roots if there is one, since its operator may have chosen them. */
static void add_system_roots(const tree_list *image, struct buf *out)
{
	static const char *const bundles[] = { "/etc/ssl/certs/ca-certificates.crt",
					       "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
					       "/etc/ssl/cert.pem" };
	array_each(path, bundles) {
		auto_close int file = image ? trees_open(image, *path + 1, O_RDONLY | O_NONBLOCK)
					    : open_regular(AT_FDCWD, *path, 0);
		if (file >= 0 && read_all(file, 4 * MIB, out) == 0 && out->len)
			return;
		buf_truncate(out, 0);
	}
}

void broker_add_files(struct arena *arena, const struct policy *policy, const char *authority,
		      const tree_list *image, generated_list *files)
{
	static const struct credential_description no_credential;
	auto_buf struct buf roots = { 0 };
	if (*authority) {
		add_system_roots(image, &roots);
		vec_push(arena, files, (struct generated){ AUTHORITY, authority });
		vec_push(arena, files,
			 (struct generated){ WGET_SETTINGS, "ca_certificate = " AUTHORITY "\n" });
		vec_push(arena, files,
			 (struct generated){ BUNDLE, arena_printf(arena, "%s%s", authority,
								  buf_text(&roots)) });
	}
	for (size_t index = 0; index < model_count(policy); index++)
		for (const struct placeholder *each =
			     providers[model_at(policy, index)->provider]->files;
		     each && each->name; each++)
			vec_push(arena, files,
				 (struct generated){ each->name,
						     provider_expand_for(arena, each->value,
									 &no_credential, index) });
}

void broker_add_git_settings(const struct policy *policy, struct buf *config)
{
	vec_each(service, &policy->services) {
		const struct url *url = &service->url;
		struct authority_text host = authority_format(&url->host, 0);
		int origin_len = (int)(strchrnul(strstr(url->text, "//") + 2, '/') - url->text);
		if (!service->is_git)
			continue;
		buf_printf(config, "[url \"%.*s%s\"]\n", origin_len, url->text, url->path);
		buf_printf(config, "\tinsteadOf = git@%s:%s\n", host.text, url->path + 1);
		buf_printf(config, "\tinsteadOf = git@%s:%s\n", host.text, url->path);
		buf_printf(config, "\tinsteadOf = ssh://git@%s%s\n", host.text, url->path);
		buf_printf(config, "\tinsteadOf = ssh://git@%s:22%s\n", host.text, url->path);
	}
}
