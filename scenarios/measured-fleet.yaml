# Measured WiFi, LTE, CPU load, Pi power and availability at once; it downloads 6 MB on first use.
seeds: 3
budget: {time: 3600 s}
data:
  dataset: digits
  partition: {kind: labels, per_device: 2}
  timed_as: 36000          # 1,200 samples a device, as on the Pi's load curve
model: {name: mlp, hidden: [32]}
payload: 1 MB
training: {lr: 0.05, batch_size: 10}
devices:
  - count: 20              # on WiFi, each with a recording of its own
    compute: &pi
      trace: hwamei/pi-mnist
      load: {trace: planetlab-cpu}
      power: {trace: pi-power/4B_f1500}
      idle_power: {trace: pi-power/4B_f1500}
    link: {bandwidth: {trace: solis-wifi}, latency: 2 ms}
  - count: 10              # on LTE, and not always online
    compute: *pi
    link:
      up: {trace: mahimahi-lte/ATT-LTE-driving-2016-up}
      down: {trace: mahimahi-lte/ATT-LTE-driving-2016-down}
      latency: 30 ms
    availability: {trace: skype-availability, offset: 101 h}   # an hour in which some leave and some join
edges:
  - region: "aws:eu-west-1"
    link: &wan {bandwidth: {trace: skyplane/throughput}, latency: {trace: skyplane/latency}}
  - {region: "aws:ap-northeast-1", link: *wan}
  - {region: "aws:us-west-2", link: *wan}
cloud: {region: "aws:us-east-1"}
schedulers:
  vanilla-fl: {kind: vanilla-fl, local_epochs: 5}
  vanilla-hfl: {kind: vanilla-hfl, local_epochs: 5, edge_rounds: 2}
  fedbuff: {kind: fedbuff, local_epochs: 5}
