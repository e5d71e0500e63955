/* Emulates raw `hw` cards on a kernel that has none. As a preloaded library it answers libasound's card queries
 * and redirects each card to a PCM of the virtual card. Card N is the file $RAW_CARDS/N, which holds
 * "name|id|pcm|format|rate|channels". Removing it unplugs the card; while N.stalled exists, no audio flows.
 * `plughw:N` accepts any format and channel count, as ALSA's plug layer does. */
#define _GNU_SOURCE
#include <alsa/asoundlib.h>
#include <dlfcn.h>

#define REAL(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))
enum { MAX_CARDS = 8 };

static struct card {
    char name[64], id[64], pcm[64], format[16];
    unsigned rate, channels;
    snd_pcm_t *handles[2];
    int is_plug[2];
} cards[MAX_CARDS];
static int control_index;

static FILE *open_card_file(int index, const char *suffix) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%d%s", getenv("RAW_CARDS"), index, suffix);
    return fopen(path, "r");
}

static int has_card_file(int index, const char *suffix) {
    FILE *file = open_card_file(index, suffix);
    return file && !fclose(file);
}

static int load_card(int index) {
    FILE *file = index >= 0 && index < MAX_CARDS ? open_card_file(index, "") : NULL;
    if (!file) return 0;
    struct card *card = &cards[index];
    int field_count = fscanf(file, "%63[^|]|%63[^|]|%63[^|]|%15[^|]|%u|%u", card->name, card->id, card->pcm,
                             card->format, &card->rate, &card->channels);
    fclose(file);
    return field_count == 6;
}

static int find_card_index(snd_pcm_t *pcm) {
    for (int index = 0; index < MAX_CARDS; index++)
        if (cards[index].handles[0] == pcm || cards[index].handles[1] == pcm) return index;
    return -1;
}

int snd_card_next(int *index) {
    do ++*index; while (*index < MAX_CARDS && !load_card(*index));
    if (*index == MAX_CARDS) *index = -1;
    return 0;
}

int snd_card_get_index(const char *id) {
    for (int index = 0; index < MAX_CARDS; index++)
        if (load_card(index) && (!strcmp(id, cards[index].id) || (id[0] == '0' + index && !id[1]))) return index;
    return -ENODEV;
}

int snd_ctl_open(snd_ctl_t **ctl, const char *name, int mode) { return sscanf(name, "hw:%d", &control_index) - 1; }
int snd_ctl_close(snd_ctl_t *ctl) { return 0; }
int snd_ctl_card_info(snd_ctl_t *ctl, snd_ctl_card_info_t *info) { return 0; }
int snd_ctl_pcm_next_device(snd_ctl_t *ctl, int *device) { *device = *device < 0 ? 0 : -1; return 0; }
const char *snd_ctl_card_info_get_name(const snd_ctl_card_info_t *info) { return cards[control_index].name; }
const char *snd_ctl_card_info_get_id(const snd_ctl_card_info_t *info) { return cards[control_index].id; }
const char *snd_pcm_info_get_name(const snd_pcm_info_t *info) { return "USB Audio"; }

int snd_ctl_pcm_info(snd_ctl_t *ctl, snd_pcm_info_t *info) {
    const char *opposite = snd_pcm_info_get_stream(info) == SND_PCM_STREAM_CAPTURE ? "loudspeaker" : "microphone";
    return strstr(cards[control_index].pcm, opposite) ? -ENOENT : 0;
}

int snd_pcm_open(snd_pcm_t **pcm, const char *name, snd_pcm_stream_t stream, int mode) {
    int index, is_plug = !strncmp(name, "plughw:", 7);
    if (sscanf(name + 4 * is_plug, "hw:%d", &index) != 1) return REAL(snd_pcm_open)(pcm, name, stream, mode);
    if (!load_card(index)) return -ENODEV;
    if (cards[index].handles[stream]) return -EBUSY;
    int error = REAL(snd_pcm_open)(pcm, cards[index].pcm, stream, mode);
    if (error) return error;
    cards[index].handles[stream] = *pcm;
    cards[index].is_plug[stream] = is_plug;
    return 0;
}

int snd_pcm_close(snd_pcm_t *pcm) {
    int index = find_card_index(pcm);
    if (index >= 0) cards[index].handles[snd_pcm_stream(pcm)] = NULL;
    return REAL(snd_pcm_close)(pcm);
}

int snd_pcm_hw_params_any(snd_pcm_t *pcm, snd_pcm_hw_params_t *params) {
    int index = find_card_index(pcm), result = REAL(snd_pcm_hw_params_any)(pcm, params);
    if (index < 0) return result;
    snd_pcm_hw_params_set_rate(pcm, params, cards[index].rate, 0);
    if (!cards[index].is_plug[snd_pcm_stream(pcm)]) {
        snd_pcm_hw_params_set_channels(pcm, params, cards[index].channels);
        snd_pcm_hw_params_set_format(pcm, params, snd_pcm_format_value(cards[index].format));
    }
    return result;
}

int snd_pcm_poll_descriptors_revents(snd_pcm_t *pcm, struct pollfd *fds, unsigned count, unsigned short *events) {
    int index = find_card_index(pcm);
    if (index >= 0 && !has_card_file(index, "")) return -ENODEV;
    if (index >= 0 && has_card_file(index, ".stalled")) {
        *events = 0;
        return usleep(20000);
    }
    return REAL(snd_pcm_poll_descriptors_revents)(pcm, fds, count, events);
}
