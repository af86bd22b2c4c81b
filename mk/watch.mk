# Metrics, the dashboard and `top`.

BUILD_PACKAGES += libncurses-dev libjs-chart.js
TEST_PACKAGES += prometheus chromium chromium-driver python3-selenium python3-pyte
LIBRARIES += ncursesw

# Any 3.x build of Chart.js will do. It goes into the binary.
CHART_JS ?= /usr/share/javascript/chart.js/chart.min.js
INCLUDES += -DCHART_JS='"$(CHART_JS)"'

$(BUILD)/user/serve/http/admin.o: $(wildcard user/serve/http/page/*) $(CHART_JS)

SCRIPTS += $(wildcard user/serve/http/page/*.js)

$(BUILD)/tests/bench/forged_flood: $(BUILD)/tests/support/frames.o
